"""One environment protocol, an adapter for each suite, and batched stepping."""
