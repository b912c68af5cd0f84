"""The feedback stream: the processor that turns efforts and feedback into forecasts, and its queries."""
