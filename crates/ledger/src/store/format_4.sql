-- Older rows keep NULL, and so count their whole prompt.
ALTER TABLE requests ADD COLUMN unread_prompt_tokens INTEGER;
