"""The state folder: the database, the originals and the models. Only this package knows SQL."""
