"""The compositions that ship with dsh, one `NAME.yml` each."""
