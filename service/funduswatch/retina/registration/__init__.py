"""Register two photographs of one eye by their vessels, and say whether they are of one eye."""
