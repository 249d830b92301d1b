"""What a project and a machine bring: the user's trust in a project's programs, and `dsh doctor`."""
