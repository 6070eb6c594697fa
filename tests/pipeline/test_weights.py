"""What a table of weights may not pass over in silence."""

import pytest

from rackgym.envs.setup import make_task
from rackgym.sim.core.errors import UserError


def described(tmp_path, text):
    (tmp_path / "sizes.csv").write_text(text)
    return make_task("pipeline-v0", {"weights": tmp_path / "sizes.csv"}).workload.describe()[3:]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("llm_wieght,encoder_weight", "line 1: unknown column 'llm_wieght'; .* 'llm_weight'"),
        ("Monday\nid,Encoder Weights", "line 2: unknown column 'encoder_weights'"),
    ],
)
def test_a_misspelt_column_is_refused_by_name(tmp_path, header, message):
    with pytest.raises(UserError, match=message):
        described(tmp_path, f"{header}\n4,1\n1,2\n")


def test_unused_and_assumed_columns_are_described(tmp_path):
    assert described(tmp_path, "LLM weights\nllm_weight,encoder_weight\n1,2\n") == []
    assert described(tmp_path, "llm_weight,llm_weight_2,vit,generator_weight\n1,2,3,4\n") == [
        "sizes.csv has no encoder_weight, so 1 is assumed.",
        "sizes.csv: no use is made of 3 columns (llm_weight_2, vit, generator_weight).",
    ]
