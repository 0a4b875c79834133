"""Groups runs by shape, places them on devices and drives the compiled programs."""
