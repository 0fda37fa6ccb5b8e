heat_template_version: wallaby

description: One server. Create it with ./up, which tries a spot flavor and then an on-demand one.

parameters:
  flavor:
    type: string
  image:
    type: string
    default: ubuntu
  network:
    type: string
    default: private

resources:
  server:
    type: OS::Nova::Server
    properties:
      name: {get_param: OS::stack_name}
      flavor: {get_param: flavor}
      image: {get_param: image}
      networks:
        - network: {get_param: network}
      user_data_format: RAW
