"""The read-only web page for staff."""
