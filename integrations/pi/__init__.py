"""The Pi extension, carried in the wheel for `dsh pi install`."""
