"""All that a fitted model knows, and every answer that follows from it."""
