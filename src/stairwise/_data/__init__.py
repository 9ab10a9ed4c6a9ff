"""Readers of sheets, images, texts, tables and events. No deep-learning framework."""
