"""Trains on games with only an agent and a budget, and scores each export against opponents that it never met.

The MPE games need `pip install mpe2`.
"""

import argparse
import functools
import importlib
import os
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import TRAIN, note, print_table
from seed_rl_lite.agents import evaluate, load_policy

Move = Callable[[np.ndarray, np.random.Generator], int]  # From a board [rows, columns, 2] with the mover's plane first.
TIC_TAC_TOE, CONNECT_FOUR = "pettingzoo.classic.tictactoe_v3:env", "pettingzoo.classic.connect_four_v3:env"
_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
_GAMES = 500  # From each seat.


@functools.cache
def _minimax(cells: tuple[int, ...]) -> dict[int, int]:
    """Returns the value of each free cell for the mover, whose marks are 1. The other player's are -1."""
    values = {}
    for cell in (cell for cell, mark in enumerate(cells) if not mark):
        after = (*cells[:cell], 1, *cells[cell + 1 :])
        wins = any(all(after[i] == 1 for i in line) for line in _LINES)
        values[cell] = 1 if wins else -max(_minimax(tuple(-mark for mark in after)).values(), default=0)
    return values


def perfect_tic_tac_toe(board: np.ndarray, rng: np.random.Generator) -> int:
    """Plays by minimax, with random ties."""
    return _any_best(_minimax(tuple((board[..., 0] - board[..., 1]).ravel().tolist())), rng)


def two_moves_ahead(board: np.ndarray, rng: np.random.Generator) -> int:
    """Plays Connect Four by winning if it can, and otherwise at random among the moves that allow no winning reply."""
    cells, values = board[..., 0] - board[..., 1], {}
    for column in np.flatnonzero(cells[0] == 0).tolist():
        after, wins = _dropped(cells, column)
        values[column] = 1 if wins else -any(_dropped(-after, reply)[1] for reply in np.flatnonzero(after[0] == 0))
    return _any_best(values, rng)


def _dropped(cells: np.ndarray, column: int) -> tuple[np.ndarray, bool]:
    """Returns the board after the player 1 has moved, and whether that wins."""
    after, row = cells.copy(), np.flatnonzero(cells[:, column] == 0)[-1]
    after[row, column] = 1

    def run(down: int, right: int, length: int = 1) -> int:
        y, x = row + down * length, column + right * length
        return 1 + run(down, right, length + 1) if 0 <= y < 6 and 0 <= x < 7 and after[y, x] == 1 else 0

    return after, any(run(dy, dx) + run(-dy, -dx) >= 3 for dy, dx in ((0, 1), (1, 0), (1, 1), (1, -1)))


def _any_best(values: dict[int, int], rng: np.random.Generator) -> int:
    return int(rng.choice([move for move, value in values.items() if value == max(values.values())]))


def _made(name: str) -> Any:
    module, _, factory = name.partition(":")
    return getattr(importlib.import_module(module), factory)()


def results_against(run: Path, name: str, opponent: Move) -> np.ndarray:
    """Returns the export's final rewards, [seats, games]. It plays through PettingZoo's own loop."""
    policy, env, rng = load_policy(run / "saved_model"), _made(name), np.random.default_rng(0)
    results, chosen = np.zeros((2, _GAMES)), dict[bytes, int]()
    for seat, game in np.ndindex(results.shape):
        env.reset()
        for player in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            is_ours, board = player == env.possible_agents[seat], observation["observation"]
            results[seat, game] += reward * is_ours
            if is_ours and not terminated and board.tobytes() not in chosen:
                chosen[board.tobytes()] = policy.act(observation)
            env.step(None if terminated or truncated else chosen[board.tobytes()] if is_ours else opponent(board, rng))
    return results


def score_tic_tac_toe(run: Path) -> dict[str, float]:
    first, second = (results_against(run, TIC_TAC_TOE, perfect_tic_tac_toe) < 0).mean(1)
    return {"lost to minimax, moving first": first, "lost to minimax, moving second": second}


def score_connect_four(run: Path) -> dict[str, float]:
    return {
        "won against random play": evaluate(run, opponent="random", num_episodes=2 * _GAMES)["win_rate"],
        "won against two moves ahead": (results_against(run, CONNECT_FOUR, two_moves_ahead) > 0).mean(),
    }


def score_teams(run: Path) -> dict[str, float]:
    """Scores each team in self-play, and then a random player in its place, beside the other trained teams."""
    from seed_rl_lite.agents.commands.saved_run import SavedRun

    teams, scores = SavedRun(run).teams, {}
    for team, other in zip(teams, teams[::-1], strict=True):
        scores[f"return of {team}"] = evaluate(run, team=team, num_episodes=_GAMES)["mean_return"]
        beside = evaluate(run, team=other, opponent="random", num_episodes=_GAMES)
        scores[f"return of a random {team}"] = beside["opponent_return"]
    return scores


def score_rock_paper_scissors(run: Path) -> dict[str, float]:
    policy = load_policy(run / "saved_model")
    chances = np.array([policy.inspect(seen)["probabilities"] for seen in range(4)])
    return {"largest distance of a probability from 1/3": np.abs(chances - 1 / 3).max()}


class Row(NamedTuple):
    agent: str
    env_name: str
    budget: int
    score: Callable[[Path], dict[str, float]]


ROWS = {
    "tictactoe-ppo": Row("ppo", TIC_TAC_TOE, 200_000, score_tic_tac_toe),
    "tictactoe-dqn": Row("dqn", TIC_TAC_TOE, 300_000, score_tic_tac_toe),
    "connect-four": Row("ppo", CONNECT_FOUR, 2_000_000, score_connect_four),
    "speaker-listener": Row("ppo", "mpe2.simple_speaker_listener_v4:parallel_env", 500_000, score_teams),
    "adversary": Row("ppo", "mpe2.simple_adversary_v3:parallel_env", 200_000, score_teams),
    "rock-paper-scissors": Row("ppo", "pettingzoo.classic.rps_v2:parallel_env", 100_000, score_rock_paper_scissors),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(ROWS), choices=ROWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--flags", default="", help="Further flags of train, to try other settings.")
    given, table = parser.parse_args(), []
    for name in given.only:
        row, seen = ROWS[name], dict[str, list[float]]()
        for seed in given.seeds:
            with tempfile.TemporaryDirectory() as logdir:
                flags = [
                    f"--agent={row.agent}",
                    f"--env_name={row.env_name}",
                    f"--total_environment_frames={row.budget}",
                ]
                command, began = [*TRAIN, *flags, f"--seed={seed}", f"--logdir={logdir}"], sum(os.times()[2:4])
                if (ended := subprocess.run([*command, *shlex.split(given.flags)], capture_output=True)).returncode:
                    raise RuntimeError(ended.stderr.decode()[-3000:])
                scores = {"processor minutes": (sum(os.times()[2:4]) - began) / 60} | row.score(Path(logdir))
            note(f"{name} {given.flags} seed {seed}: " + ", ".join(f"{what} {x:.3g}" for what, x in scores.items()))
            for what, x in scores.items():
                seen.setdefault(what, []).append(x)
        for what, values in seen.items():
            by_seed = ", ".join(f"{x:.3g}" for x in values)
            table.append([name, f"{row.budget:,}", what, f"{statistics.median(values):.3g}", by_seed])
    print_table(["Benchmark", "Steps", "Measure", "Median", "By seed"], table)


if __name__ == "__main__":
    main()
