"""File formats in and out. No other package knows how a picture is stored."""
