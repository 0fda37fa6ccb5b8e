"""Prints what Nova asks of Placement for each flavor on standard input, all as JSON."""

import json
import sys
from unittest import mock

import nova.conf
from nova import context, objects
from nova.scheduler import request_filter, utils
from nova.virt import hardware

# The others read the image, the request or the database.
FILTERS = "packed_virtqueue ephemeral_encryption virtio_sound tpm_secret_security"


def translate(fields):
    spec = objects.RequestSpec(
        flavor=objects.Flavor(name="f", flavorid="f", **fields),
        image=objects.ImageMeta(name="i", properties=objects.ImageMetaProps()),
        is_bfv=False,
    )
    for name in FILTERS.split():
        getattr(request_filter, f"{name}_filter")(context.get_admin_context(), spec)
    return utils.ResourceRequest.from_request_spec(spec).to_querystring()


if __name__ == "__main__":
    objects.register_all()
    nova.conf.CONF([], default_config_files=[])
    # Those are demands on the image.
    with (
        mock.patch.object(hardware.MemEncryptionConfig, "check_constraints"),
        mock.patch.object(hardware.MemEncryptionConfigTDX, "check_constraints"),
    ):
        print(json.dumps(list(map(translate, json.load(sys.stdin)))))
