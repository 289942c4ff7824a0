"""The two families of errors: input that is refused, and faults that pass."""


class FunduswatchError(Exception):
    """An error whose message is written for the user. The command prints it without a traceback."""


class RefusedError(FunduswatchError):
    """The input is at fault, so trying again cannot help."""


class PassingError(FunduswatchError):
    """The machine or its surroundings are at fault, so the same work can succeed later."""


class ModelError(RefusedError):
    """A model is unknown, damaged, or newer than this release can read."""
