"""Forecasts of the volume and timing of an effort's feedback (Xie et al., SDM 2013)."""
