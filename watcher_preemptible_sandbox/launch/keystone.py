"""Keystone."""

from collections.abc import Sequence

from keystone import server
from keystone.cmd import bootstrap
from keystone.common import fernet_utils, sql
from keystone.resource.backends import base as resource_base
from keystone.resource.backends import sql_model as resource_model
from keystone.server.flask import application, core

from watcher_preemptible_sandbox import configuration
from watcher_preemptible_sandbox.launch import web
from watcher_preemptible_sandbox.settings import Settings


def start(settings: Settings, parts: Sequence[str]) -> None:
    server.configure()
    keys = fernet_utils.FernetUtils(str(settings.data("keys")), 3, "fernet_tokens")
    keys.create_key_directory()
    keys.initialize_key_repository()
    bootstrapper = bootstrap.Bootstrapper()  # Loads the backends, and so their tables' models.
    _create_tables()
    bootstrapper.admin_username = bootstrapper.project_name = "admin"
    bootstrapper.admin_role_name = "admin"
    bootstrapper.admin_password = settings.password
    bootstrapper.region_id = configuration.REGION
    bootstrapper.service_name = "keystone"
    url = f"{settings.url('keystone')}/v3"
    bootstrapper.public_url = bootstrapper.internal_url = bootstrapper.admin_url = url
    bootstrapper.bootstrap()
    app = core.setup_app_middleware(application.application_factory("public"))
    web.serve(settings, "keystone", app)


def _create_tables() -> None:
    with sql.session_for_write() as session:
        sql.ModelBase.metadata.create_all(session.get_bind())
    root = resource_base.NULL_DOMAIN_ID
    with sql.session_for_write() as session:
        # The one row that Keystone's migrations add: the parent of all domains.
        if session.get(resource_model.Project, root) is None:
            row = {"id": root, "name": root, "domain_id": root, "is_domain": True, "enabled": False}
            session.execute(resource_model.Project.__table__.insert().values(extra={}, **row))
