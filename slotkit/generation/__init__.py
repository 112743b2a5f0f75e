"""Composing new scenes from a trained model, and scoring how real they look."""
