"""The maths, as pure functions on arrays."""
