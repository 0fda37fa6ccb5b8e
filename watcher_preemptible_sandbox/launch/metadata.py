"""Stand where Neutron's metadata proxy does, telling Nova which server is asking."""

import hmac
from typing import Any

import webob.dec
import webob.exc
from nova import context, exception, objects


def proxy(metadata_api: Any, secret: str) -> Any:
    """Serve each server its metadata below ``/<server id>``."""

    def application(request: webob.Request) -> Any:
        server_id = request.path_info_pop() or ""
        try:
            server = objects.InstanceMapping.get_by_instance_uuid(
                context.get_admin_context(), server_id
            )
        except exception.InstanceMappingNotFound:
            return webob.exc.HTTPNotFound()
        signature = hmac.new(secret.encode(), server_id.encode(), "sha256").hexdigest()
        request.headers["X-Instance-ID"] = server_id
        request.headers["X-Instance-ID-Signature"] = signature
        request.headers["X-Tenant-ID"] = server.project_id
        return metadata_api

    return webob.dec.wsgify(application)
