openapi: 3.1.0
info:
  title: Spot API
  version: "1.0"
  description: >-
    The terms, chances and history of the spot servers of a token's project. The catalog lists it
    as the service type `preemptible`. Answers come from its ledger; `as_of` says when that last
    read the cloud. The routes under `/v1/admin` show all projects and hosts, and need an admin.
    A path and its query may have 4096 characters (414), no request has a body (413), and only GET
    and HEAD are allowed (405). Later versions may add keys and values.
  license: {name: Apache-2.0, identifier: Apache-2.0}
security:
  - token: []
paths:
  /v1/flavors:
    get:
      summary: Each spot flavor that the project may use, in each zone that can run it
      parameters:
        - $ref: "#/components/parameters/zone"
        - &limit {$ref: "#/components/parameters/limit"}
        - &marker {$ref: "#/components/parameters/marker"}
      responses:
        default: &refusal {$ref: "#/components/responses/refusal"}
        "200":
          description: By zone and name.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/page"
                required: [flavors]
                properties:
                  flavors: {type: array, items: {$ref: "#/components/schemas/flavor"}}
  /v1/servers:
    get:
      summary: The project's spot servers that are on a host or shelved
      parameters:
        - &project_id {$ref: "#/components/parameters/project_id"}
        - &all_projects {$ref: "#/components/parameters/all_projects"}
        - *limit
        - *marker
      responses:
        default: *refusal
        "200":
          description: By id.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/page"
                required: [servers]
                properties:
                  servers: {type: array, items: {$ref: "#/components/schemas/server"}}
  /v1/servers/{id}:
    get:
      summary: One of them
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        default: *refusal
        "200":
          description: Any other id is not found.
          content:
            application/json:
              schema:
                type: object
                required: [server, as_of]
                properties:
                  server: {$ref: "#/components/schemas/server"}
                  as_of: &time {type: string, format: date-time}
  /v1/events:
    get:
      summary: What was preempted, moved and resumed
      parameters:
        - &since {$ref: "#/components/parameters/since"}
        - $ref: "#/components/parameters/until"
        - &server_id {$ref: "#/components/parameters/server_id"}
        - $ref: "#/components/parameters/notices"
        - *project_id
        - *limit
        - *marker
      responses:
        default: *refusal
        "200":
          description: Earliest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/page"
                required: [events, since]
                properties:
                  events: {type: array, items: {$ref: "#/components/schemas/event"}}
                  since: {type: string, format: date-time, description: Earlier ones are not kept.}
  /v1/prices:
    get:
      summary: Price and risk of each flavor, on-demand ones too. Empty if the cloud has no prices
      parameters: [*limit, *marker]
      responses:
        default: *refusal
        "200":
          description: By zone and flavor.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/page"
                required: [prices]
                properties:
                  prices: {type: array, items: {$ref: "#/components/schemas/quote"}}
  /v1/quotas:
    get:
      summary: The project's use of spot, and its limits. Nova's own quota holds as well
      parameters: [*project_id, *limit, *marker]
      responses:
        default: *refusal
        "200":
          description: By resource.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/page"
                required: [quotas]
                properties:
                  quotas: {type: array, items: {$ref: "#/components/schemas/quota"}}
  /v1/offers:
    get:
      summary: Each flavor that the project may use, on-demand ones too, with the zones that can run it
      parameters: [*all_projects, *limit, *marker]
      responses:
        default: *refusal
        "200":
          description: By name. For an on-demand flavor, hosts that only others own do not count.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/page"
                required: [offers]
                properties:
                  offers: {type: array, items: {type: object, required: [id, name, zones]}}
  /v1/admin/sources:
    get:
      summary: How far the ledger has read each source
      parameters: [{$ref: "#/components/parameters/catch_up"}]
      responses:
        default: *refusal
        "200":
          description: Each has a name, as_of, the seconds of its interval, and any error.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/document", required: [sources]}
  /v1/admin/boots:
    get:
      summary: The on-demand requests that waited for room, and the boots that found no host
      parameters: [*since, *limit, *marker]
      responses:
        default: *refusal
        "200":
          description: >-
            Those recorded since then, and those that still wait. Each has id, server_id,
            server_name, project_id, flavor, spot, since, waited_seconds, Nova's reason, and the
            outcome waiting, served, refused or abandoned.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/page", required: [boots]}
  /v1/admin/shelved:
    get:
      summary: The servers that preemption has shelved, and that are still so
      parameters: [*limit, *marker]
      responses:
        default: *refusal
        "200":
          description: Each has id, project_id, cause and preempted_at.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/page", required: [shelved]}
  /v1/admin/actions:
    get:
      summary: Watcher's records of our actions that have begun, or were declined
      parameters: [*since, *server_id, *limit, *marker]
      responses:
        default: *refusal
        "200":
          description: By their last change. Each also has the shelved_seconds of its server by then.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/page", required: [actions]}
  /v1/admin/cloud:
    get:
      summary: Every host and server
      parameters: []
      responses:
        default: *refusal
        "200":
          description: For our own commands. Its keys can change in any release.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/document", required: [documents, servers, hosts_as_of]}
  /v1/admin/report:
    get:
      summary: A month's hours and preemptions
      parameters: [{$ref: "#/components/parameters/month"}, {$ref: "#/components/parameters/by"}]
      responses:
        default: *refusal
        "200":
          description: For our own commands. Its keys can change in any release.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/document", required: [until, rows, total, flavors, gaps]}
  /v1/admin/runs:
    get:
      summary: The times in which servers ran with one flavor on one host
      parameters: [*since, *limit, *marker]
      responses:
        default: *refusal
        "200":
          description: For our own commands. Its keys can change in any release.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/page", required: [runs, gaps]}
  /v1/admin/risk:
    get:
      summary: The hours and preemptions from which the risk is measured
      parameters: [{$ref: "#/components/parameters/seconds_back"}]
      responses:
        default: *refusal
        "200":
          description: For our own commands. Its keys can change in any release.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/document", required: [preemptions, server_hours]}
components:
  securitySchemes:
    token: {type: apiKey, in: header, name: X-Auth-Token, description: Scoped to a project.}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    limit:
      name: limit
      in: query
      schema: {type: integer, minimum: 1, maximum: 1000, default: 1000}
    marker:
      name: marker
      in: query
      description: Taken from the link to the next page.
      schema: {type: string, maxLength: 511}
    zone: {name: zone, in: query, schema: {type: string, maxLength: 255}}
    since: {name: since, in: query, description: From this time on., schema: *time}
    until:
      name: until
      in: query
      description: Before this time. A bare date includes its day.
      schema: *time
    server_id:
      name: server_id
      in: query
      schema:
        type: string
        format: uuid
        pattern: "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
        description: give a server's id
    notices:
      name: notices
      in: query
      description: Also list each notice, and its withdrawal.
      schema: {type: boolean}
    project_id:
      name: project_id
      in: query
      description: For an admin, the project to show in place of the token's.
      schema: {type: string, pattern: "^[0-9A-Za-z_-]{1,64}$", description: give a project's id}
    all_projects:
      name: all_projects
      in: query
      description: For an admin, show every project.
      schema: {type: boolean}
    catch_up:
      name: catch_up
      in: query
      description: Read every source first. That can take a minute.
      schema: {type: boolean}
    month:
      name: month
      in: query
      description: In UTC, such as 2026-01. By default this one.
      schema: {type: string, maxLength: 20}
    by:
      name: by
      in: query
      description: With owner or use, only owned hosts count, and their on-demand servers too.
      explode: false
      schema:
        type: array
        items: {enum: [project, flavor, pool, zone, owner, use]}
        uniqueItems: true
        default: [project]
    seconds_back:
      name: seconds_back
      in: query
      schema: {type: integer, minimum: 0, maximum: 31622400, default: 604800}
  responses:
    refusal:
      description: >-
        400 for a bad query, 403 without a project or the role, 404, and 503 until the cloud has
        been read once. A 401 has Keystone's `error` in place of `errors`.
      content:
        application/json:
          schema:
            type: object
            properties:
              errors:
                type: array
                items:
                  type: object
                  required: [status, title, detail]
                  properties: {status: {type: integer}, title: &text {type: string}, detail: *text}
  schemas:
    document:
      type: object
      required: [as_of]
      properties:
        as_of: *time
        error: {type: [string, "null"], description: Why the ledger cannot catch up.}
    page:
      type: object
      required: [next, as_of]
      properties:
        next: {type: [string, "null"], description: The address of the next page.}
        as_of: *time
    terms:
      description: >-
        The least that holds, by the flavor and the operator's pools. The first three are null if
        they are unknown.
      type: object
      required: [action, min_age_seconds, notice_seconds, max_age_seconds, priority, moves, group]
      properties:
        action: {enum: [delete, shelve, null]}
        min_age_seconds: &count {type: [integer, "null"]}
        notice_seconds: *count
        max_age_seconds: {type: [integer, "null"], description: Null if there is no maximum.}
        priority:
          type: integer
          description: >-
            Servers with a higher one go later. But those on a host that their project owns go
            after all others.
        moves: {type: boolean, description: Whether it is live-migrated where that saves it.}
        group:
          enum: [together, apart, null]
          description: >-
            The flavor's rule for the members of a Nova server group. Together, they are warned,
            preempted and resumed as one. Apart, a plan takes a second one only if nobody else of
            that priority would serve. Each member keeps its own terms.
    flavor:
      type: object
      required: [id, name, zone, resources, terms, price, risk, boots_now, refusal]
      properties:
        id: *text
        name: *text
        zone: *text
        resources:
          description: Its size, by Placement's resource classes, such as VCPU and MEMORY_MB.
          type: object
          additionalProperties: {type: integer}
        terms: {$ref: "#/components/schemas/terms"}
        price:
          type: [object, "null"]
          required: [per_hour, currency]
          properties:
            per_hour: {type: number}
            currency: &optional {type: [string, "null"]}
        risk:
          type: object
          required: [per_hour, source, raised_until, sample]
          properties:
            per_hour: {type: number, description: The chance of a preemption within an hour.}
            source: {enum: [forecast, measured, just preempted]}
            raised_until: &moment {type: [string, "null"], format: date-time}
            sample:
              description: The flavor's recent history, over all zones and projects.
              type: [object, "null"]
              required: [preemptions, server_hours]
              properties: {preemptions: {type: integer}, server_hours: {type: number}}
        boots_now:
          type: [boolean, "null"]
          description: >-
            By Placement's room, less what is kept free or reserved, and by the spot quota; null if
            those cannot tell. Nova's own quota and filters can still refuse a boot.
        refusal: {enum: [no-capacity, over-quota, null]}
    server:
      type: object
      required: [id, name, project_id, status, flavor, zone, terms, safe_until, max_age_at, notice,
        shelved, group, rank]
      properties:
        project_id: *text
        id: *text
        name: *text
        status: *text
        flavor: *text
        zone: *optional
        terms: {$ref: "#/components/schemas/terms"}
        safe_until:
          type: [string, "null"]
          format: date-time
          description: >-
            It is not preempted before then, unless an operator shortens its terms, migrates it or
            forces a drain, or its owner resizes it, reverts a resize, shelves or deletes it, or
            ends its notice early. A time that has passed means at any moment. Under a notice it
            can be earlier than the deadline, since a withdrawn notice can be followed by a
            shorter one. Null if its terms are unknown, or if it is on no host.
        max_age_at:
          type: [string, "null"]
          format: date-time
          description: >-
            When it reaches its maximum age. From then on it is warned and preempted even if nobody
            needs the room. Null if there is no maximum, or if it is on no host.
        notice:
          type: [object, "null"]
          required: [action, at, cause, reason]
          properties:
            action: {enum: [delete, shelve]}
            at: *time
            cause: &cause {enum: [headroom, request, lifetime, drain, null]}
            reason: *text
        shelved:
          type: [object, "null"]
          required: [preempted_at, resumes]
          properties:
            preempted_at:
              type: [string, "null"]
              format: date-time
              description: Null if somebody else shelved it, or if the record of that is lost.
            resumes: {type: boolean, description: Whether it is to come back by itself.}
        group:
          description: >-
            Its Nova server group. Null if it has none, if its terms have no rule for groups, or
            if the ledger has yet to ask.
          type: [object, "null"]
          required: [id, name, members]
          properties:
            id: *text
            name: {type: [string, "null"], description: Null if the group is another project's.}
            members:
              type: integer
              description: The project's spot servers in it that have this rule, this one included.
        rank:
          type: [number, "null"]
          description: >-
            From lifecycle:preempt_rank in its metadata; 0 without that. Of the project's servers
            with this flavor, a lower rank goes first. Null if the value is no number, and ignored.
    event:
      type: object
      required: [id, time, action, outcome, cause, reason, server_id, server_name, project_id,
        flavor, zone, ran_seconds, notice_seconds]
      properties:
        id: *text
        time: {type: string, format: date-time, description: When it happened.}
        action: {enum: [delete, shelve, migrate, resume]}
        outcome:
          type: string
          examples: [preempted, moved, resumed, under way, failed, notice given, notice withdrawn]
        cause: *cause
        reason: *text
        server_id: *text
        server_name: *optional
        project_id: *text
        flavor: *optional
        zone: *optional
        ran_seconds: {type: [integer, "null"], description: "Since its creation, less time shelved."}
        notice_seconds: {type: [integer, "null"], description: The notice that reached it.}
        notice_ended_by:
          enum: [power-off, ready, shelve, delete, null]
          description: How its owner or its guest ended the notice early, if they did.
    quote:
      type: object
      required: [flavor, zone, spot, price_per_hour, currency, price_source, price_basis,
        interruption_probability, probability_source, raised_until, sample_preemptions,
        sample_server_hours]
      properties:
        flavor: *text
        zone: *text
        spot: {type: boolean}
        price_per_hour: {type: number}
        currency: *optional
        price_source: *text
        price_basis: *text
        interruption_probability: {type: number}
        probability_source: *text
        raised_until: *moment
        sample_preemptions: *count
        sample_server_hours: {type: [number, "null"]}
    quota:
      type: object
      required: [resource, used, limit]
      properties:
        resource: {type: string, examples: ["spot:servers", "spot:class:VCPU"]}
        used: {type: integer}
        limit: {type: [integer, "null"], description: Null if there is none.}
