"""The bus, the journal and everything that attaches where one actor asks another."""
