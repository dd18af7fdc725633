"""Serialization of policies. docs/formats.md specifies the format."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.errors import validate_choice, validate_number
from rollick.files import wrap_read_errors
from rollick.networks.autoregressive import needs_conditioner
from rollick.networks.encoders.action import LAYER_COUNTS, ActionEncoder
from rollick.networks.encoders.traced import TracedEncoder
from rollick.networks.ensemble import MAX_MEMBERS, EnsembleMember
from rollick.networks.layers import ACTIVATIONS
from rollick.networks.model import Architecture, Model, Weights
from rollick.networks.recurrent import GATE_COUNTS
from rollick.networks.trunk import Trunk
from rollick.spaces.actions import ActionCodec
from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.observations import ObservationCodec
from rollick.spaces.serialization import deserialize_space, serialize_space
from rollick.spaces.task_spec import TaskSpec
from rollick.storage import model_file, tensor_file
from rollick.storage.stored_keys import from_stored_fields, to_stored_fields
from rollick.storage.tensor_file import Arrays, Header

MAX_TASKS = 128
MAX_LAYER_COUNT = 16
MAX_LAYER_WIDTH = 4096
MAX_CRITIC_COUNT = 16
MULTI_TASK_VERSION = 4


class PolicyData(NamedTuple):
    """Everything that defines a single-task policy."""

    obs_codec: ObservationCodec
    action_codec: ActionCodec
    model: Model
    weights: Weights
    stochastic: bool = False
    env_id: str | None = None
    ensemble_members: tuple[EnsembleMember, ...] = ()  # the members after the first
    mask_source: str | None = None  # "observation" or "caller", if it needs an action mask

    @property
    def all_members(self) -> tuple[EnsembleMember, ...]:
        """The policy's own model and weights, followed by `ensemble_members`."""
        return EnsembleMember(self.model, self.weights), *self.ensemble_members

    def rebase_members(self, obs_codec: ObservationCodec) -> list[EnsembleMember]:
        """Return `all_members` for rows that `obs_codec` encodes, whose offsets may differ."""
        shift = np.zeros(obs_codec.continuous_obs_size)
        for sign, codec in (1, self.obs_codec), (-1, obs_codec):
            for column, offset in codec.encoding.offsets:
                shift[column : column + 1] += sign * offset
        members = []
        for model, weights in self.all_members:
            (normalizer,) = weights.obs_scaling
            normalizer = normalizer._replace(mean=np.float32(np.asarray(normalizer.mean) + shift))
            members.append(EnsembleMember(model, weights._replace(obs_scaling=(normalizer,))))
        return members


class MultiTaskPolicyData(NamedTuple):
    """One policy for each task, by task name."""

    tasks: dict[str, PolicyData]
    latest_task_index: int  # the task whose policy comes from the latest training step


def write_policy_file(path: Path, data: PolicyData | MultiTaskPolicyData) -> None:
    """Atomically write `data` in the lowest format version that can represent it."""
    if isinstance(data, PolicyData):
        header, arrays = serialize_policy(data)
    else:
        header, arrays = _serialize_multi_task_policy(data)
    tensor_file.write_tensor_file(path, header, arrays)


def read_policy_file(path: Path) -> PolicyData | MultiTaskPolicyData:
    """Read and validate a policy file.

    Raises:
        Error: If the file is missing, corrupt, over a size limit, or not a policy.
    """
    with wrap_read_errors(path, "Pass a run directory, or an intact policy file saved by rollick."):
        header, arrays = model_file.read_model_file(path, "policy")
        deserialize = _deserialize_multi_task_policy if "tasks" in header else deserialize_policy
        data = deserialize(header, arrays)
        tensor_file.verify_checksum(header, arrays)
        return data


def serialize_policy(data: PolicyData) -> tuple[Header, Arrays]:
    """Return the header and the arrays that represent a single-task policy."""
    arrays = tensor_file.flatten_tree(data.weights)
    architectures = [
        _serialize_architecture(member.model.architecture) for member in data.all_members
    ]
    version = _get_format_version(data)
    header: Header = {
        **_create_version_fields(version),
        **serialize_spaces(data.obs_codec, data.action_codec, arrays),
        "architecture": architectures[0],
        "stochastic": data.stochastic,
        "env_id": data.env_id,
    }
    if version >= 3:
        header["masks"] = data.mask_source
    if data.ensemble_members:
        header["partners"] = architectures[1:]
    for index, member in enumerate(data.ensemble_members):
        arrays |= tensor_file.flatten_tree(member.weights, f"partners.{index}.")
    return header, arrays


def deserialize_policy(header: Header, arrays: Arrays) -> PolicyData:
    """Invert `serialize_policy`, validating every field. Call it inside `wrap_read_errors`."""
    obs_codec, action_codec = deserialize_spaces(header, arrays)
    task = TaskSpec.from_codecs(obs_codec, action_codec)
    other_architectures = header.get("partners", [])
    member_count = 1 + len(other_architectures)
    validate_number("The number of members", member_count, 1, MAX_MEMBERS, integer=True)
    model, weights = _deserialize_member(task, header["architecture"], arrays, "")
    other_members = tuple(
        _deserialize_member(task, fields, arrays, f"partners.{index}.")
        for index, fields in enumerate(other_architectures)
    )
    stochastic, env_id = header["stochastic"], header["env_id"]
    if not (isinstance(stochastic, bool) and isinstance(env_id, str | None)):
        raise ValueError("stochastic must be true or false, and env_id a string or null")
    mask_source = header.get("masks")
    validate_choice("masks", mask_source, None, "observation", "caller")
    return PolicyData(
        obs_codec,
        action_codec,
        model,
        weights,
        stochastic=stochastic,
        env_id=env_id,
        ensemble_members=other_members,
        mask_source=mask_source,
    )


def serialize_spaces(
    obs_codec: ObservationCodec, action_codec: ActionCodec, arrays: Arrays
) -> Header:
    """Return the header fields that describe both spaces, and add their bounds to `arrays`."""
    spaces = {"observation_space": obs_codec.space, "action_space": action_codec.space}
    header = {name: serialize_space(space, name, arrays) for name, space in spaces.items()}
    pixel_fields = {"pixels": True} if obs_codec.byte_image_names else {}
    return header | pixel_fields | obs_codec.encoding.to_json()


def deserialize_spaces(header: Header, arrays: Arrays) -> tuple[ObservationCodec, ActionCodec]:
    """Invert `serialize_spaces`."""
    obs_space = deserialize_space(header["observation_space"], "observation_space", arrays)
    encoding = ObservationEncoding.from_json(header)
    obs_codec = ObservationCodec(obs_space, header.get("pixels") is True, encoding)
    action_space = deserialize_space(header["action_space"], "action_space", arrays)
    return obs_codec, ActionCodec(action_space)


def peek_obs_encodings(checkpoint_path: Path, task_count: int) -> list[ObservationEncoding]:
    """Return each task's encoding in a checkpoint, which its environment must be opened with.

    The header is not verified yet, so a damaged one yields empty encodings: loading reports it.
    """
    header = tensor_file.peek_header(checkpoint_path)
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        encodings = [*map(ObservationEncoding.from_json, [header, *header.get("others", [])])]
        if len(encodings) == task_count:
            return encodings
    return [ObservationEncoding()] * task_count


def _get_format_version(data: PolicyData) -> int:
    """Return the lowest version that can represent `data`."""
    architectures = [member.model.architecture for member in data.all_members]
    normalizers = [member.weights.obs_scaling[0] for member in data.all_members]
    if any(data.obs_codec.encoding) or any(each.tail_start is not None for each in normalizers):
        return 7
    if any(architecture.is_autoregressive for architecture in architectures):
        return 7
    if any(architecture.trunk.action_encoder for architecture in architectures):
        return 6
    if data.mask_source or any(each.is_greedy or each.trunk != Trunk() for each in architectures):
        return 3
    return 2 if data.ensemble_members else 1


def _create_version_fields(version: int) -> Header:
    has_kind = version >= model_file.FIRST_VERSION_WITH_KIND
    return {"format_version": version} | ({"kind": "policy"} if has_kind else {})


def _serialize_multi_task_policy(data: MultiTaskPolicyData) -> tuple[Header, Arrays]:
    task_headers, arrays = [], Arrays()
    for index, (name, task_data) in enumerate(data.tasks.items()):
        task_header, task_arrays = serialize_policy(task_data)
        task_headers.append({"name": name, **task_header})
        arrays |= tensor_file.flatten_tree(task_arrays, f"tasks.{index}.")
    versions = (task_header["format_version"] for task_header in task_headers)
    version_fields = _create_version_fields(max(MULTI_TASK_VERSION, *versions))
    return {**version_fields, "tasks": task_headers, "newest": data.latest_task_index}, arrays


def _deserialize_multi_task_policy(header: Header, arrays: Arrays) -> MultiTaskPolicyData:
    validate_number("The number of tasks", len(header["tasks"]), 2, MAX_TASKS, integer=True)
    tasks = {
        str(task_header["name"]): deserialize_policy(
            task_header, tensor_file.select_prefix(f"tasks.{index}.", arrays)
        )
        for index, task_header in enumerate(header["tasks"])
    }
    validate_number("newest", header["newest"], 0, len(tasks) - 1, integer=True)
    return MultiTaskPolicyData(tasks, header["newest"])


def _deserialize_member(
    task: TaskSpec, architecture_fields: dict[str, Any], arrays: Arrays, prefix: str
) -> EnsembleMember:
    model = Model((task,), _deserialize_architecture(architecture_fields, task))
    # The template has shapes only, so a header cannot allocate more memory than the file's size.
    template = model.init(lambda shape, _: jax.ShapeDtypeStruct(shape, np.float32))
    return EnsembleMember(model, tensor_file.restore_tree(template, arrays, prefix))


def _serialize_architecture(architecture: Architecture) -> dict[str, Any]:
    """Unused fields of later format versions are omitted."""
    fields = to_stored_fields(architecture) | {"trunk": to_stored_fields(architecture.trunk)}
    if not architecture.is_autoregressive:
        del fields["autoregressive"]
    if not architecture.trunk.action_encoder:
        del fields["trunk"]["scorer"]
    if not architecture.is_greedy and architecture.trunk == Trunk():
        del fields["greedy"], fields["trunk"]
    return fields


def _deserialize_architecture(fields: dict[str, Any], task: TaskSpec) -> Architecture:
    fields = {
        "greedy": False,
        "autoregressive": False,
        "trunk": to_stored_fields(Trunk()),
        **fields,
    }
    architecture = from_stored_fields(Architecture, fields)
    validate_number("depth", architecture.depth, 1, MAX_LAYER_COUNT, integer=True)
    for key in "actor_width", "critic_width":
        validate_number(key, fields[key], 1, MAX_LAYER_WIDTH, integer=True)
    validate_choice("greedy", architecture.is_greedy, False, not task.is_action_bounded)
    validate_choice(
        "autoregressive", architecture.is_autoregressive, False, needs_conditioner(task)
    )
    min_critic_count = 0 if architecture.is_greedy else 1
    validate_number(
        "critics", architecture.critic_count, min_critic_count, MAX_CRITIC_COUNT, integer=True
    )
    for activation in architecture.actor_activation, architecture.critic_activation:
        if activation not in ACTIVATIONS:
            raise ValueError(f"the activation {activation!r} is unknown")
    if not isinstance(architecture.has_q_critics, bool):
        raise ValueError("action_values must be true or false")
    trunk = _deserialize_trunk({"scorer": None, **fields["trunk"]}, task)
    if trunk.action_encoder and (
        trunk.traced_encoder or trunk.recurrent_cell or architecture.has_q_critics
    ):
        raise ValueError("scorer cannot be combined with torso, memory or action_values")
    return architecture._replace(trunk=trunk)


def _deserialize_trunk(fields: dict[str, Any], task: TaskSpec) -> Trunk:
    trunk = from_stored_fields(Trunk, fields)
    validate_choice("memory", trunk.recurrent_cell, None, *GATE_COUNTS)
    encodes_images = task.images and trunk.traced_encoder is None and trunk.action_encoder is None
    for key, is_used in ("vision_width", encodes_images), ("memory_width", trunk.recurrent_cell):
        min_width, max_width = (1, MAX_LAYER_WIDTH) if is_used else (0, 0)
        validate_number(key, fields[key], min_width, max_width, integer=True)
    if trunk.action_encoder is not None:
        encoder = ActionEncoder(*trunk.action_encoder)
        validate_choice("scorer", encoder.kind, *LAYER_COUNTS)
        validate_number("The scorer's width", encoder.width, 1, MAX_LAYER_WIDTH, integer=True)
        validate_number(
            "The scorer's layer count", encoder.layer_count, 1, MAX_LAYER_COUNT, integer=True
        )
        trunk = trunk._replace(action_encoder=encoder)
    if trunk.traced_encoder is None:
        return trunk
    traced_encoder = TracedEncoder.from_json(trunk.traced_encoder)
    if traced_encoder.input_size != task.one_hot_obs_size:
        raise ValueError(
            f"the torso has input size {traced_encoder.input_size}, but observations have size "
            f"{task.one_hot_obs_size}"
        )
    return trunk._replace(traced_encoder=traced_encoder)
