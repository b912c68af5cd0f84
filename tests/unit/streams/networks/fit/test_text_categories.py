"""Categories from `ad_text`. Run with `-s` to print the figures of docs/audiences.md."""

import polars as pl
import pytest

from ripplecast.api.networks import NetworkModel
from ripplecast.core.ids import hash_names
from ripplecast.state.tables.ad_texts import to_stored_texts
from ripplecast.streams.networks.fit.text_categories import assign_text_categories
from ripplecast.streams.networks.id_maps import IdMap, build_id_maps
from support.network_logs import START_MS, generate_random_log, open_processed_shards
from support.real_logs import require_real_log

TOPICS = {"x": "golf clubs", "y": "cheap flights", "z": "dog food"}


@pytest.mark.parametrize("source", ["clicks", "file"])
def test_confident_texts_get_their_category_and_others_none(source, tmp_path):
    visits, clicks = generate_random_log(0)
    examples = [
        {"ad_text": f"buy {topic} offer{index}", "category": name}
        for name, topic in TOPICS.items()
        for index in range(20)
    ]
    text_clicks = [
        click | {"category": None, "ad_text": f"new {TOPICS.get(click['category'], 'unrelated')} sale{index}"}
        for index, click in enumerate(clicks)
    ]
    settings = {}
    if source == "file":
        pl.DataFrame(examples).write_csv(path := tmp_path / "categories.csv")
        settings["categories_file"] = str(path)
    else:
        text_clicks = [clicks[0] | example | {"user_id": "labeller"} for example in examples] + text_clicks
    with NetworkModel.from_frames(visits, text_clicks, **settings) as model:
        result = model.utility.text_categories
        assert (
            result.assigned_clicks == sum(click["category"] is not None for click in clicks) < result.unlabelled_clicks
        )
        assert result.assignments is None
        assert model.utility.ranker.ad_sets == model.refit().ranker.ad_sets == ["x", "y", "z"]
        own = pl.Series([click["category"] for click in clicks if click["user_id"] == "u1"]).drop_nulls()
        assert model.user("u1", since="2024-01-01").counts == dict(own.value_counts().rows())
        assert model.audience("x", top=3).height == 3


def test_precision_on_the_latest_lobsters_titles():
    stories = (
        pl.read_parquet(require_real_log("lobsters") / "efforts.parquet").drop_nulls(["text", "category"]).sort("ts")
    )
    held_out = stories.tail(stories.height // 5)
    category = pl.when(pl.int_range(pl.len()) < stories.height - held_out.height).then("category")
    clicks = stories.select(user_id="brand_id", ad_text="text", category=category, ts=START_MS)
    with open_processed_shards([], clicks, shard_count=2) as reader:
        result = assign_text_categories(reader, "")
    text_ids = hash_names(to_stored_texts(held_out["text"]))
    predictions = build_id_maps(IdMap(), result.assignments).categories.map_ids(text_ids)
    is_assigned = predictions != text_ids
    precision = (predictions == hash_names(held_out["category"]))[is_assigned].mean()
    print(f"{held_out.height} titles: precision {precision:.3f}, coverage {is_assigned.mean():.3f}")
    assert result.coverage == pytest.approx(is_assigned.mean())
    assert precision >= 0.85
