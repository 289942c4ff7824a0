"""The two families of errors: input that is refused, and faults that are transient."""

from funduswatch.core.reasons import Reason


class FunduswatchError(Exception):
    """An error whose message is written for the user. The command prints it without a traceback."""


class RefusedError(FunduswatchError):
    """The input is at fault, so trying again cannot help."""


class TransientError(FunduswatchError):
    """The machine or its surroundings are at fault, so the same work can succeed later."""


class StoreUnavailableError(TransientError):
    """The database is locked, full or out of reach."""


class ModelError(RefusedError):
    """A model is unknown, damaged, or newer than this release can read."""


class ImageRefusedError(RefusedError):
    """A file or picture gets no result. `detail` never holds a name or an identifier."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.reason.describe(self.detail)
