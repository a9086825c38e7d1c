DELETE FROM ONLY {table} t USING unnest({arrays}) k({names}) WHERE ({held}) = ({wanted})
