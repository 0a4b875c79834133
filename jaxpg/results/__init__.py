"""The stored format and the tables read from it. Reading tables does not import JAX."""
