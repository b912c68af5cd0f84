"""Ripplecast: network utility and feedback forecasts from streams of visits, clicks and feedback."""
