-- An instance whose change table was dropped by hand would stop capture for all. Its readers get a gap.
SELECT wakeline.disable(i, force => true) FROM wakeline.instances i WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = i.change_table)
