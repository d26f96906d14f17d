"""What a Method is, and the methods that belong to no one paper."""
