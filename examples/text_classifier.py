"""A 1D convolution sorts quotations by topic. They are the topic files of Debian's `fortunes`
package: apt install fortunes."""

import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import tinynet as tn
from tinynet import layers

FOLDER = Path("/usr/share/games/fortunes")
TOPICS = ["computers", "politics", "science", "songs-poems", "startrek"]
PADDING, UNKNOWN, WORDS, LENGTH = 0, 1, 5000, 80


def tokens(text):
    return re.findall(r"[a-z']+", text.lower())


if missing := [topic for topic in TOPICS if not (FOLDER / topic).exists()]:
    sys.exit(f"{FOLDER / missing[0]} is missing. Run: apt install fortunes")

# A line with a lone % ends each quotation. The dict keeps one of any that are repeated.
topic_of = {
    tuple(words): label
    for label, topic in enumerate(TOPICS)
    for text in (FOLDER / topic).read_text("utf-8").split("\n%\n")
    if (words := tokens(text))
}
tn.utils.set_random_seed(0)
texts = list(topic_of)
np.random.default_rng(0).shuffle(texts)
labels, cut = np.array([topic_of[text] for text in texts]), len(texts) * 4 // 5

# Only the training texts have a say in the vocabulary.
counts = Counter(word for text in texts[:cut] for word in text)
ids = {word: i for i, (word, _) in enumerate(counts.most_common(WORDS - 2), start=2)}


def encode(texts):
    sequences = [[ids.get(word, UNKNOWN) for word in text] for text in texts]
    return tn.utils.pad_sequences(sequences, maxlen=LENGTH, value=PADDING)


model = tn.Sequential(
    [
        tn.Input(shape=(LENGTH,), dtype="int32"),
        layers.Embedding(WORDS, 64),
        layers.Dropout(0.3),
        layers.Conv1D(128, 3, activation="relu"),
        layers.GlobalMaxPooling1D(),
        layers.Dropout(0.5),
        layers.Dense(len(TOPICS), activation="softmax"),
    ]
)
model.compile(tn.optimizers.Adam(0.003), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(encode(texts[:cut]), labels[:cut], epochs=6, verbose=2)

loss, accuracy = model.evaluate(encode(texts[cut:]), labels[cut:], verbose=0)
commonest = np.bincount(labels[cut:]).max() / len(labels[cut:])
print(f"Test accuracy: {accuracy:.2%}; always guessing the commonest topic: {commonest:.2%}")
for line in ["The compiler found a bug in my program.", "The people vote for a new government."]:
    print(line, "->", TOPICS[model.predict(encode([tokens(line)]), verbose=0).argmax()])
