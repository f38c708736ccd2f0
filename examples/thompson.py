"""Thompson sampling from dropout against ε-greedy, on a made-up contextual bandit.

This is not the paper's environment, which was a simulated agent in a 2-D world. Here each round shows a point
of a square, and the agent picks one of six arms. Arm 0 always pays 0.3 on average. Each other arm pays
up to 1 near a centre of its own and nothing far from it, so its worth has to be found by trying.
"""

import json

import numpy as np
import torch
from figures import BLUE, GREEN, GREY, ORANGE, new_figure, save_figure
from torch import nn
from workbench import export_onnx, mean_and_error, option_parser, print_table, start

import mcdcli

ARMS = 6
ROUNDS_PER_UPDATE = 40
STEPS_PER_UPDATE = 30
RATE = 0.2
NOISE = 0.1
EPSILONS = {"greedy": 0.0, "ε = 0.05": 0.05, "ε = 0.2": 0.2}
AGENTS = ("Thompson", *EPSILONS)


def mean_rewards(points, centres):
    """Points (B, 2) and centres (ARMS - 1, 2) -> (B, ARMS)."""
    bumps = np.exp(-((points[:, None] - centres) ** 2).sum(-1) / (2 * 0.4**2))
    return np.column_stack([np.full(len(points), 0.3), bumps])


def choose(agent, model, points, random, file):
    if agent == "Thompson":
        # Each pass is one plausible network; each round acts greedily on a pass of its own.
        export_onnx(model, torch.from_numpy(points), file)
        scorer = mcdcli.Scorer(file, task="regression", passes=len(points), seed=int(random.integers(2**31)))
        rounds = np.arange(len(points))
        return scorer.sample(points)[rounds, rounds].argmax(1)
    best = model.eval()(torch.from_numpy(points)).argmax(1).numpy()
    explores = random.random(len(points)) < EPSILONS[agent]
    return np.where(explores, random.integers(ARMS, size=len(points)), best)


def learn(model, optimizer, points, arms, rewards):
    points, arms, rewards = (
        torch.from_numpy(points),
        torch.from_numpy(arms),
        torch.from_numpy(rewards).float(),
    )
    model.train()
    for _ in range(STEPS_PER_UPDATE):
        rows = torch.randint(len(points), (64,))
        optimizer.zero_grad()
        expected = model(points[rows]).gather(1, arms[rows, None])[:, 0]
        nn.functional.mse_loss(expected, rewards[rows]).backward()
        optimizer.step()


def play(agent, seed, updates, file):
    """The regret of each round. A seed gives every agent the same task, points, noise and first weights."""
    torch.manual_seed(seed)
    world, random = np.random.default_rng(seed).spawn(2)
    rounds = updates * ROUNDS_PER_UPDATE
    centres, points = (
        world.uniform(-1, 1, (ARMS - 1, 2)),
        world.uniform(-1, 1, (rounds, 2)).astype(np.float32),
    )
    means = mean_rewards(points, centres)
    payouts = means + world.normal(0, NOISE, means.shape)
    layers = nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Dropout(RATE), nn.Linear(64, ARMS)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=True)

    arms = np.arange(ROUNDS_PER_UPDATE) % ARMS  # every agent starts by trying the arms in turn
    for played in range(ROUNDS_PER_UPDATE, rounds, ROUNDS_PER_UPDATE):
        learn(model, optimizer, points[:played], arms, payouts[np.arange(played), arms])
        arms = np.append(arms, choose(agent, model, points[played:][:ROUNDS_PER_UPDATE], random, file))
    return means.max(1) - means[np.arange(rounds), arms]


def draw(regrets):
    figure = new_figure(5.5, 3.2)
    axes = figure.subplots()
    for (agent, regret), colour in zip(regrets.items(), (BLUE, GREY, ORANGE, GREEN), strict=True):
        total = regret.cumsum(1)
        mean, error = total.mean(0), total.std(0) / np.sqrt(len(total))
        axes.plot(mean, color=colour, label=agent)
        axes.fill_between(range(len(mean)), mean - error, mean + error, color=colour, alpha=0.15, lw=0)
    axes.set(xlabel="round", ylabel="total regret (± standard error)")
    axes.legend()
    return figure


def main(arguments=None):
    parser = option_parser(__doc__, data=False)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--updates", type=int, default=25, help=f"each of {ROUNDS_PER_UPDATE} rounds")
    options = start(parser, arguments=arguments)
    file = options.work / "thompson" / "rewards.onnx"
    regrets = {
        agent: np.array([play(agent, seed, options.updates, file) for seed in range(options.seeds)])
        for agent in AGENTS
    }
    save_figure(draw(regrets), options.figures / "thompson.png")

    results = {}
    for agent, regret in regrets.items():
        excess = regret.sum(1) - regrets["Thompson"].sum(1)
        results[agent] = {
            "regret": mean_and_error(regret.sum(1)),
            "over_thompson": mean_and_error(excess),
            "seeds_lost_to_thompson": int((excess > 0).sum()),
        }
    if options.json:
        print(json.dumps(results, indent=2))
        return
    rows = [
        [agent, *(f"{mean:.1f} ± {error:.1f}" for mean, error in pairs), lost]
        for agent, (*pairs, lost) in ((agent, found.values()) for agent, found in results.items())
    ]
    header = ["Agent", "Total regret", "More than Thompson's", f"Seeds lost to it, of {options.seeds}"]
    print_table(f"{options.updates * ROUNDS_PER_UPDATE:,} rounds", header, rows)


if __name__ == "__main__":
    main()
