"""What Python programs and tests call. It does for a block of code what the command does for a program."""
