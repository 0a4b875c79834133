"""From what a user asks for to runs, and the searches that choose among them."""
