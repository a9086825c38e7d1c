SELECT version FROM wakeline.format;
