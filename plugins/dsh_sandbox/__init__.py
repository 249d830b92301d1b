"""What commands and file tools may touch."""
