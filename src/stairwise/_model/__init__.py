"""A trained model: its network, its decisions and its folder."""
