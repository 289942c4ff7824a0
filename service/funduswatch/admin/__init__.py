"""What an administrator does around the service: install, check, back up and erase."""
