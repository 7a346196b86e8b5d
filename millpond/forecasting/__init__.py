"""Forecasts that add up across a hierarchy."""
