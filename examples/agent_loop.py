"""An agent's loop: recall before answering, and remember both sides afterwards."""

import tempfile

import worlddb


def answer(message, evidence):
    """Put your LLM here, with `evidence.text` in its prompt."""
    if not message.endswith("?"):
        return "Noted."
    return evidence.evidence[0].quote if evidence.status == "SUPPORTED" else "I don't know."


with tempfile.TemporaryDirectory() as folder, worlddb.open(folder) as db:
    nia = db.world("user/nia")
    for message in ("My spare key is under the blue pot.", "Where is my spare key?", "What is my blood type?"):
        reply = answer(message, nia.recall(message, max_tokens=500))
        nia.add([{"role": "user", "content": message}, {"role": "assistant", "content": reply}], session="monday")
        print(f"> {message}\n{reply}")
