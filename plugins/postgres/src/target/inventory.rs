//! Which of the objects that the source's definitions name the target has.

use std::collections::HashMap;

use sqlflow_sdk::Result;

use crate::native::Address;
use crate::sql::text_array;
use crate::wire::{Connection, Parameter};

#[derive(Default)]
pub struct Inventory(HashMap<String, bool>);

impl Inventory {
    pub fn has(&mut self, connection: &mut Connection, address: &Address) -> Result<bool> {
        if let Some(known) = self.0.get(&address.description) {
            return Ok(*known);
        }
        let (names, arguments) = (text_array(&address.names), text_array(&address.arguments));
        let parameters = [&address.kind, &names, &arguments].map(|text| Parameter::Text(text));
        let found =
            connection.attempt(|server| server.execute("SELECT pg_get_object_address($1, $2, $3)", &parameters))?;
        self.0.insert(address.description.clone(), found.is_ok());
        Ok(found.is_ok())
    }

    /// Counts an object as present because a plan creates it.
    pub fn expect(&mut self, description: String) {
        self.0.insert(description, true);
    }

    /// The description of the first object that is needed and absent.
    pub fn first_missing<'a>(&mut self, connection: &mut Connection, needs: &'a [Address]) -> Result<Option<&'a str>> {
        for need in needs {
            if !self.has(connection, need)? {
                return Ok(Some(&need.description));
            }
        }
        Ok(None)
    }
}
