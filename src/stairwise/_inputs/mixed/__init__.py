"""Cases that have several kinds of input, such as an image and some columns."""
