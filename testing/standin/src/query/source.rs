//! What a name in `FROM` stands for.

use std::sync::Arc;

use super::select::from_arguments;
use super::{Binder, Relation, feed};
use crate::error::Result;
use crate::store::Table;
use crate::syntax::ast::{Expr, Module, Name, Source};
use crate::types::{Field, Type, same};
use crate::{catalog, cdc, server};

pub enum Input<'a> {
    Table(Arc<Table>),
    Rows(Relation<'a>),
}

fn renamed(mut fields: Vec<Field>, names: &[String]) -> Result<Vec<Field>> {
    ensure!(names.is_empty() || names.len() == fields.len(), 8158, "The column list does not fit the columns.");
    fields.iter_mut().zip(names).for_each(|(field, name)| field.name = name.clone());
    ensure!(fields.iter().all(|field| !field.name.is_empty()), 8155, "No column name was specified for a column.");
    Ok(fields)
}

impl Input<'_> {
    pub fn fields(&self, names: &[String]) -> Result<Vec<Field>> {
        match self {
            Self::Table(table) => Ok(table.fields()),
            Self::Rows(relation) => renamed(relation.fields.clone(), names),
        }
    }
}

impl<'a> Binder<'a> {
    pub(super) fn input(&mut self, source: &Source) -> Result<Input<'a>> {
        Ok(Input::Rows(match source {
            Source::Table(name, hints) => return self.named(name, hints),
            Source::Derived(query) => self.query(query)?,
            Source::Function(name, arguments) => self.table_function(name, arguments)?,
            Source::Changes(name, version) => {
                server::tracking::changes(self.cx, name, self.scalar(version)?.to(Type::BIGINT))?
            }
            Source::RowVersion(name, columns, values) => {
                server::tracking::row_version(self.cx, name, columns, self.scalars(values)?)?
            }
        }))
    }

    fn named(&mut self, name: &Name, hints: &[String]) -> Result<Input<'a>> {
        let cx = self.cx.within(&name.database)?;
        if let Some(at) = self.ctes.iter().rposition(|cte| name.schema.is_none() && same(&cte.name, &name.object)) {
            let later = self.ctes.split_off(at);
            let (relation, columns) = (self.query(&later[0].query), later[0].columns.clone());
            self.ctes.extend(later);
            return relation
                .and_then(|own| Ok(Input::Rows(Relation { fields: renamed(own.fields, &columns)?, ..own })));
        }
        if let Some(view) = catalog::view(cx, name) {
            return Ok(Input::Rows(Relation::computed(view.fields(), move || view.read(cx, &[]))));
        }
        if let Some(routine) = cx.database.routine(name)
            && let Module::View(columns, query) = &*routine.module
        {
            cx.require("SELECT", &routine.schema, &routine.name, routine.id)?;
            let caller = std::mem::replace(&mut self.cx, cx);
            let relation = self.query(query);
            self.cx = caller;
            return relation.and_then(|own| Ok(Input::Rows(Relation { fields: renamed(own.fields, columns)?, ..own })));
        }
        let (cx, table) = self.cx.table(name)?;
        cx.require("SELECT", &table.schema, &table.name, table.id)?;
        if !name.is_local() {
            cx.session.note_read(cx, table.id, hints)?;
        }
        Ok(Input::Table(table.clone()))
    }

    fn table_function(&mut self, name: &Name, arguments: &[Expr]) -> Result<Relation<'a>> {
        let cx = self.cx.within(&name.database)?;
        let arguments = self.scalars(&Vec::from_iter(arguments.iter().map(|argument| match argument {
            Expr::Default => Expr::NULL,
            other => other.clone(),
        })))?;
        if let Some(view) = catalog::view(cx, name) {
            return Ok(from_arguments(view.fields(), arguments, move |values| view.read(cx, values)));
        }
        match (name.to_string().to_lowercase().as_str(), arguments.as_slice()) {
            ("generate_series", [first, last]) => {
                let ty = first.ty.common(last.ty);
                let ends = [first, last].map(|end| end.clone().to(Type::BIGINT));
                Ok(Relation::new(
                    vec![Field::new("value", if ty.is_integer() { ty } else { Type::BIGINT })],
                    move |sink| {
                        let Some((first, last)) = ends[0].get()?.int().zip(ends[1].get()?.int()) else {
                            return Ok(true);
                        };
                        feed((0..=(last - first).abs()).map(|step| row![first + step * (last - first).signum()]), sink)
                    },
                ))
            }
            ("string_split", [_, _]) => {
                let arguments = arguments.into_iter().map(|argument| argument.to(Type::LONG_STRING)).collect();
                Ok(from_arguments(vec![Field::new("value", Type::LONG_STRING)], arguments, |values| {
                    let both = values[0].text().zip(values[1].text());
                    Ok(both
                        .iter()
                        .flat_map(|(text, separator)| text.split(*separator))
                        .map(|part| row![part])
                        .collect())
                }))
            }
            _ => cdc::query_function(cx, name, arguments),
        }
    }
}
