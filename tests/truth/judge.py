"""Tells true stacks from marked ones and from false ones.

A chain is the frames from a thread's start inwards, as words between " > ". A word is a shell
pattern, or alternatives between "|". "..." stands for any frames, and "name*N" for N of them. A
stack is true if it is the start of one of its case's chains.
"""

import collections
import fnmatch
import functools

Score = collections.namedtuple("Score", "true marked false examples")


@functools.cache
def parse(chain):
    words = []
    for word in chain.split(" > "):
        name, _, count = word.rpartition("*")
        words += [name] * int(count) if count.isdigit() else [word]
    return tuple(words)


@functools.cache
def fits(frame, word):
    return any(fnmatch.fnmatchcase(frame, pattern.replace("[", "[[]"))
               for pattern in word.split("|"))


@functools.cache
def follows(frames, words, starts):
    """Whether the frames can be laid along the words, from one of these positions."""
    positions = set(starts)
    for frame in frames:
        positions |= {i + 1 for i in positions if words[i:i + 1] == ("...",)}
        positions = {i if words[i] == "..." else i + 1 for i in positions
                     if i < len(words) and (words[i] == "..." or fits(frame, words[i]))}
    # An inner "..." may not swallow the rest of the stack, or anything would fit.
    return any(words[i:i + 1] != ("...",) or i == len(words) - 1 or not frames
               or fits(frames[-1], words[i - 1]) for i in positions)


def verdict(stack, chains):
    frames = tuple(frame for frame in stack.frames if not frame.endswith("_[k]"))
    if stack.mark == "truncated":
        # What is left of a cut stack must be true as well.
        is_part = any(follows(frames, parse(chain), range(len(parse(chain)))) for chain in chains)
        return "marked" if is_part else "false"
    if frames and any(follows(frames, parse(chain), (0,)) for chain in chains):
        return "true"
    return "marked" if stack.mark else "false"


def score(stacks, chains):
    counts = collections.Counter()
    examples = []
    for stack in stacks:
        kind = verdict(stack, chains)
        counts[kind] += stack.count
        if kind != "true":
            frames = stack.frames if len(stack.frames) < 40 else stack.frames[:8] + [
                "(more)"] + stack.frames[-25:]
            examples.append(f"{kind} x{stack.count} [{stack.mark}] {' > '.join(frames)}")
    return Score(counts["true"], counts["marked"], counts["false"], sorted(examples)[:12])
