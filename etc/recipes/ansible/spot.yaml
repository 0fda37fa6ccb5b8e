# Keeps one server alive: on spot if there is room, and else on demand. Run it again to mend it.
- name: Keep a server alive
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    server_name: worker
    image: ubuntu
    network: private
    spot_flavor: spot.medium
    ondemand_flavor: ondemand.medium
    # The last part is for Nova's own scheduler, which writes no marker.
    refusal: '\[spot:(no-capacity|over-quota)\]|No valid host'
    # server_info takes a name as a pattern.
    servers: "{{ found.servers | selectattr('name', 'eq', server_name) }}"
    lost: "{{ servers | selectattr('status', 'in', ['SHELVED', 'SHELVED_OFFLOADED', 'ERROR']) }}"

  tasks:
    - &look
      name: Look for the server
      openstack.cloud.server_info:
        name: "{{ server_name }}"
      register: found

    - &clear
      name: Delete it if it is in ERROR, or shelved and could come back beside its replacement
      openstack.cloud.server:
        name: "{{ item }}"
        state: absent
      loop: "{{ lost | map(attribute='id') }}"

    - name: Note whether one is left
      ansible.builtin.set_fact:
        missing: "{{ servers | length == lost | length }}"

    # The module must not see a living server: it would erase a notice from its metadata.
    - name: Start it
      when: missing
      module_defaults:
        openstack.cloud.server:
          name: "{{ server_name }}"
          image: "{{ image }}"
          network: "{{ network }}"
          auto_ip: false
          timeout: 900  # An on-demand boot may wait for a spot server's notice to run out.
      block:
        - name: Start it on spot
          openstack.cloud.server:
            flavor: "{{ spot_flavor }}"

      rescue:
        - *look

        - name: Give up unless spot was refused, so that a mistake does not cost the full price
          ansible.builtin.fail:
            msg: "{{ ansible_failed_result.msg }}"
          when: servers | map(attribute='fault') | string is not search(refusal)

        - *clear

        - name: Start it on demand
          openstack.cloud.server:
            flavor: "{{ ondemand_flavor }}"
