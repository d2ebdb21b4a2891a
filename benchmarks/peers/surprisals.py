"""minicons's surprisal for each piece of the texts in a JSON file. Prints them as JSON."""

import json
import sys
from pathlib import Path

from minicons import scorer

task = json.loads(Path(sys.argv[1]).read_text())
model = (scorer.MaskedLMScorer if task["masked"] else scorer.IncrementalLMScorer)(
    task["model"], "cpu"
)
# Its masked scorer calls the tokenizer by a name that transformers 5 has dropped.
model.tokenizer.batch_encode_plus = model.tokenizer.__call__
ways: dict[str, dict] = {"none": {"PLL_metric": "within_word_l2r"}}
if not task["masked"]:
    # It would put a second start token before one that the tokenizer adds.
    start = {"bos_token": model.tokenizer.bos_token_id not in model.tokenizer("a").input_ids}
    ways = {"space": start | {"bow_correction": True}, "none": start}
found = {
    boundary: [model.token_score(text, surprisal=True, **options)[0] for text in task["texts"]]
    for boundary, options in ways.items()
}
print("\nRESULT", json.dumps(found))
