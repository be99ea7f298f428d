"""The math library: elementary and special functions, written on the native operations."""
