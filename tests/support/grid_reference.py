"""PYPOWER and ANDES as reference implementations. A `case` here is a PYPOWER dict."""

import time
from pathlib import Path

import numpy as np
from pypower.api import ppoption, runpf
from pypower.idx_brch import PF, PT, QF, QT, RATE_A
from pypower.idx_bus import VM, VMAX, VMIN
from pypower.idx_gen import PG, PMAX, PMIN, QG, QMAX, QMIN
from pypower.makeApq import makeApq

PRE_FAULT_SECONDS = 0.02


def write_case(path, case):
    """Write `case` as a MATPOWER file, and return `path`."""
    text = f"function mpc = generated\nmpc.version = '2';\nmpc.baseMVA = {case['baseMVA']};\n"
    for name in (x for x in ("bus", "gen", "branch", "gencost") if x in case):
        rows = "".join("\t".join(map(repr, row)) + ";\n" for row in case[name].tolist())
        text += f"mpc.{name} = [\n{rows}];\n"
    Path(path).write_text(text)
    return path


def read_pypower_case(path):
    """Read a MATPOWER file with matpowercaseframes, independently of rollick."""
    from matpowercaseframes import CaseFrames

    frames = CaseFrames(str(path))
    matrices = {name: getattr(frames, name).to_numpy(float) for name in ("bus", "gen", "branch")}
    return {"version": "2", "baseMVA": float(frames.baseMVA), **matrices}


def is_within_limits(solved_case):
    """Check the limits on voltages, generator outputs and branch flows."""
    bus, gen, branch = solved_case["bus"], solved_case["gen"], solved_case["branch"]
    flows = np.hypot(branch[:, [PF, PT]], branch[:, [QF, QT]]).max(1)
    margins = (
        bus[:, VMAX] - bus[:, VM],
        bus[:, VM] - bus[:, VMIN],
        gen[:, PMAX] - gen[:, PG],
        gen[:, PG] - gen[:, PMIN],
        gen[:, QMAX] - gen[:, QG],
        gen[:, QG] - gen[:, QMIN],
        (branch[:, RATE_A] - flows)[branch[:, RATE_A] > 0],
    )
    return bool(np.concatenate(margins).min() >= -1e-6)


def compute_capability_excess(solved_case):
    """Return PYPOWER's capability constraint residuals in per unit, positive if violated."""
    base, gen = solved_case["baseMVA"], solved_case["gen"]
    upper_matrix, upper_bounds, lower_matrix, lower_bounds, _ = makeApq(base, gen)
    outputs = np.r_[gen[:, PG], gen[:, QG]] / base
    return np.r_[upper_matrix @ outputs - upper_bounds, lower_matrix @ outputs - lower_bounds]


def run_pypower_flow(case):
    solved_case, converged = runpf(case, ppoption(VERBOSE=0, OUT_ALL=0))
    assert converged
    return solved_case


def simulate_with_andes(
    path, machines, bus, line, clearing_time, duration, step_size, code_directory
):
    """Return times since the fault, degrees as [time, machine], and the solver's wall time."""
    import andes

    andes.config_logger(50)
    options = dict(default_config=True, no_output=True, pycode_path=str(code_directory))
    system = andes.System(case=str(path), no_undill=True, **options)
    andes.io.parse(system)
    generator_by_bus = {
        bus_number: generator_id
        for model in (system.PV, system.Slack)
        for bus_number, generator_id in zip(model.bus.v, model.idx.v, strict=True)
    }
    for bus_number, inertia, reactance, damping in zip(*machines, strict=True):
        base_kv = system.Bus.get("Vn", int(bus_number))
        parameters = dict(Sn=100, Vn=base_kv, M=2 * inertia, xd1=reactance, D=damping, ra=0)
        system.add("GENCLS", bus=int(bus_number), gen=generator_by_bus[bus_number], **parameters)
    lines = zip(system.Line.idx.v, system.Line.bus1.v, system.Line.bus2.v, strict=True)
    tripped_line = next(line_id for line_id, *ends in lines if set(ends) == set(line))
    cleared_at = PRE_FAULT_SECONDS + clearing_time
    system.add("Fault", bus=bus, tf=PRE_FAULT_SECONDS, tc=cleared_at, xf=0.001)
    system.add("Toggle", model="Line", dev=tripped_line, t=cleared_at)
    system.prepare(
        quick=True, nomp=True, models=[name for name, model in system.models.items() if model.n]
    )
    system.setup()
    system.PQ.config.pq2z = 0
    start_time = time.monotonic()
    system.PFlow.run()
    end = PRE_FAULT_SECONDS + duration
    system.TDS.config.update(dict(tf=end, tstep=step_size, no_tqdm=1, criteria=0))
    assert system.TDS.run()
    angles = np.degrees(system.dae.ts.x[:, system.GENCLS.delta.a])
    return system.dae.ts.t - PRE_FAULT_SECONDS, angles, time.monotonic() - start_time
