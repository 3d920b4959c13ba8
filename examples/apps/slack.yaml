display_information:
  name: Beckon
  description: Starts work for AI agents when you ask.
features:
  bot_user: {display_name: beckon, always_online: true}
  app_home: {messages_tab_enabled: true, messages_tab_read_only_enabled: false}
oauth_config:
  scopes:
    bot: ["app_mentions:read", "channels:history", "chat:write", "groups:history", "im:history", "im:write", "users:read"]
settings:
  event_subscriptions:
    request_url: https://beckon.example/hooks/slack/slack
    bot_events: [app_mention, message.channels, message.groups, message.im]
