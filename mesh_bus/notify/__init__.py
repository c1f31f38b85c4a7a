"""Telling the operator of what needs them."""
