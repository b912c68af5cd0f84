"""Forecasts from cumulative counts: one for each kind of feedback, and one for the total of a polled effort.

A series is one such count over an effort's age. Series 0 is the total, and series k + 1 is kind k.
"""
