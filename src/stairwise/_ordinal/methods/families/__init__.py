"""The built-in methods. Every file here is imported, and registers its own."""
