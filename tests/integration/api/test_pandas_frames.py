import pandas as pd
import pytest

from ripplecast.api import InvalidInputError
from ripplecast.api.feedback import FeedbackModel

EFFORTS = pd.DataFrame({"effort_id": [1], "brand_id": pd.Categorical(["b"]), "ts": pd.to_datetime(["2024-01-01"])})


def test_pandas_frames_with_missing_values_and_a_time_index_are_read():
    times = pd.date_range("2024-01-01 02:00", periods=3, freq="min", tz="Europe/Warsaw", name="ts")
    feedback = pd.DataFrame({"effort_id": 1, "user_id": [7, None, 8], "text": ["Nice", None, "Good"]}, times)
    with FeedbackModel.from_frames(EFFORTS, feedback) as model:
        assert (len(model.rejected), model.user("7") is not None, model.user("8") is not None) == (0, True, True)


def test_column_of_mixed_types_raises_input_error():
    with pytest.raises(InvalidInputError, match="feedback is not a table"):
        FeedbackModel.from_frames(EFFORTS, pd.DataFrame({"effort_id": [1, "a"], "ts": 1704067200}))
